"""Small jobs, and the features that can be added to any of them. tests/pairs tries them two at a time."""
