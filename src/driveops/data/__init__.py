"""Driving frames: read from files, or simulated."""

from driveops.data.frame import Camera, Frame
from driveops.data.frame_file import read_frame
from driveops.data.scans.read import read_scan
from driveops.data.street import simulate_street

__all__ = ["Camera", "Frame", "read_frame", "read_scan", "simulate_street"]
