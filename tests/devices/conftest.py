import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # For device_agreement, which scripts/gpu-report imports by that name too.
