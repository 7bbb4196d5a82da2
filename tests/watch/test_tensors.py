from support import in_stack

ONE_ODD_VALUE = """
    import math, torch
    from harness.runtime.watch.torch.tensors import is_finite

    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2):
        for size in (0.0, torch.finfo(dtype).max):  # the second makes the sum overflow
            for odd in (1.0, math.nan, math.inf, -math.inf):
                values = torch.full((1001,), size)
                values[777] = odd
                print(is_finite(values.to(dtype)))
    print(is_finite(torch.empty(0)))
"""


def test_one_value_decides_whether_a_weight_is_finite_however_large_the_rest_are():
    assert in_stack(ONE_ODD_VALUE).split() == ["True", "False", "False", "False"] * 8 + ["True"]
