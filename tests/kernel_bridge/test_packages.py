import ast
from importlib import metadata

from packaging.utils import canonicalize_name

from reprise.kernel_bridge.packages import kernel_versions


async def test_every_distribution_that_the_kernel_has_loaded_is_pinned(rig, kernel):
    code = "import sys; print([getattr(m, '__file__', '') for n, m in sys.modules.items() if n[0] != '_'])"
    loaded = set(ast.literal_eval(await rig.ok(kernel, code)))
    owners = {
        canonicalize_name(found.name)
        for found in metadata.distributions()
        if any(str(file.locate()) in loaded for file in found.files or () if len(file.parts) < 3)
    }
    assert "ipython" in owners
    assert owners - {"reprise-agent"} <= kernel_versions().keys()
