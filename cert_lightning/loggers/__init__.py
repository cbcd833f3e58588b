"""What Lightning's loggers are told."""
