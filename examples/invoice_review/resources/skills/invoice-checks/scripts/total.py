#!/usr/bin/env python3
"""Print a subtotal with its tax."""

import sys
from decimal import Decimal

subtotal, percent = map(Decimal, sys.argv[1:])
print(f"{subtotal * (1 + percent / 100):.2f}")
