"""What passes are made of, whatever they do."""
