"""What --load does in a real PyTorch. It needs only a plain Python 3.6."""
