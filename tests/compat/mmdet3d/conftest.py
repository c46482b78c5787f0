"""These tests need mmcv-lite and mmdetection3d, so only `make test-compat` collects them."""

import driveops

driveops.compat.install("mmcv")
