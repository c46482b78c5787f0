"""`mx_driving.dataset`: giving the ranks of a training step samples of similar cost."""
