"""The kernel and its sandbox: the host side here, the code that runs inside under `guest`."""
