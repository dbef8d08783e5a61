"""Lifetimes from and to CSV files, and buffers from ONNX models."""
