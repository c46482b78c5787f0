"""The max pooling of a ResNet stem."""
