"""What cells may touch: one policy, opened by `host` in the daemon and entered through `entry` after the fork."""
