"""What differs between operating systems, behind functions that behave alike on all of them.

This is the lowest layer. It imports only the standard library, and its faults are OSErrors.
"""
