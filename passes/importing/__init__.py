"""From a source, as it was exported, to one function of linalg on tensors."""
