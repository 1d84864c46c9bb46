"""The recipes behind each ablation table of DUT-LFSaliency. This module does not import PyTorch."""

from typing import NamedTuple

TEACHER_RECIPE = "focal"
"""The teacher of Tables 4 and 5, and the full model of Table 3."""


class Experiment(NamedTuple):
    """One table of the paper.

    Attributes:
        published_table_id: The identifier of the paper's scores, a key of `CITATIONS`.
        test_sets: The paper's test sets, as keys of `TEST_SET_SIZES`.
        recipes_by_method: The recipe of each row, by the row's name in the published table.
        uses_teacher: Whether some rows are distilled from the model of `TEACHER_RECIPE`.
    """

    published_table_id: str
    test_sets: tuple[str, ...]
    recipes_by_method: dict[str, str]
    uses_teacher: bool


def _list_scheme_rows(method: str, baseline_recipe: str) -> dict[str, str]:
    """Return a baseline row, and the three rows that each add one distillation scheme."""
    return {
        method + suffix: baseline_recipe + suffix.lower().replace("+", "-")
        for suffix in ("", "+MFD", "+MFD+AFD", "+MFD+AFD+SFD")
    }


EXPERIMENTS = {
    "table3": Experiment(
        "dut-lfsaliency-3",
        ("DUTLF-V2", "HFUT"),
        {
            "Only CE": "table3-only-ce",
            "With MFRM": TEACHER_RECIPE,
            "Step 1": "table3-step1",
            "Step 2": "table3-step2",
            "Step 3": "table3-step3",
            "Step 4": TEACHER_RECIPE,
        },
        uses_teacher=False,
    ),
    "table4": Experiment(
        "dut-lfsaliency-4",
        ("DUTLF-V2", "HFUT", "LFSD"),
        _list_scheme_rows("VGG16", "table4-vgg16"),
        uses_teacher=True,
    ),
    "table5": Experiment(
        "dut-lfsaliency-5",
        ("DUTLF-V2", "HFUT", "LFSD"),
        _list_scheme_rows("ShuffleNet", "table5-shufflenet")
        | _list_scheme_rows("ResNet18", "table5-resnet18"),
        uses_teacher=True,
    ),
}
"""Each table, by its name on the command line."""
