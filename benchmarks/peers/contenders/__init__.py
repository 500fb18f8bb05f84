"""What runs in a contender's own environment. Only `on_longwatch` may import Longwatch, which the peers lack."""
