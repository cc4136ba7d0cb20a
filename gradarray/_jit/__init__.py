"""`jit`: recording a function, and knowing when the recording still holds."""
