"""Readers for calibration files."""
