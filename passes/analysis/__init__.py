"""What passes need to know about the IR. Nothing here changes it."""
