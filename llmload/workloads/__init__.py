"""What workloads are built from: histories, lengths, and data files. The workloads themselves are plugins."""
