import subprocess
import sys


def test_the_demo_passes_its_own_checks():
    done = subprocess.run([sys.executable, "-m", "podsteward", "demo"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok      there are 8 rooms, all of v2" in done.stdout
