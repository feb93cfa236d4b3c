"""Whole jobs on pictures and frames: removing noise, and finding what moves."""

from streampca.vision.background import BackgroundSubtractor
from streampca.vision.denoising import denoise, estimate_noise

__all__ = ["BackgroundSubtractor", "denoise", "estimate_noise"]
