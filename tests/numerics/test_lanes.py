import os

import pytest
from helpers import run_python


@pytest.mark.slow
@pytest.mark.parametrize(("features", "width"), [({}, 4), ({"NUMBA_CPU_FEATURES": "+avx512f"}, 8)])
def test_the_width_follows_numbas_target_on_any_host(features, width):
    """Hosts that share a target share cached code, so they must agree on the width."""
    environment = {name: value for name, value in os.environ.items() if "NUMBA_CPU" not in name}
    environment.update(NUMBA_CPU_NAME="generic", **features)
    code = "from qml_adaptive_lo._numerics.lanes import WIDTH; print(WIDTH)"
    assert int(run_python(code, env=environment)) == width
