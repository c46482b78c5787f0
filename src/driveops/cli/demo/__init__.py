"""`driveops demo`: one training step on one frame, a table and a picture."""
