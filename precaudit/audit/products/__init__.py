"""Formats that only the operands of matmuls and convolutions take: FP8, MXFP8 and TF32."""
