"""Recordings on disk: JSON, safetensors and raw float32 logs, all under checksums."""
