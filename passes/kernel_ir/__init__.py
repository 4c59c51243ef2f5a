"""The kernel IR: stages of scalar terms, traced from tensor ops and written as tile ops."""
