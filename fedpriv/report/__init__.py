"""What the user reads: the terminal's tables, the HTML reports and TensorBoard."""
