"""The table of operators in docs/onnx.md: python -m plait.onnx.catalogue"""

from collections import defaultdict

import onnx

from plait.onnx.registry import NEWEST_OPSET, OPERATORS, has_definition, schema_of

_TITLES = {
    "control": "Control, sequences and optionals",
    "layers": "Products and norms",
    "windows": "Convolution and pooling",
}
_DEFINED, _LACKING = "Traced from ONNX's own definitions", "Not supported"


def table() -> str:
    groups = defaultdict(list)
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} | set(OPERATORS)):
        if entry := OPERATORS.get(name):
            groups[_TITLES.get(entry.group, entry.group.capitalize())].append(name)
        elif schema := schema_of(name, "", NEWEST_OPSET):
            groups[_DEFINED if _can_expand(schema) else _LACKING].append(name)
    titles = [*sorted(groups.keys() - {_DEFINED, _LACKING}), _DEFINED, _LACKING]
    rows = [f"| {title} | {', '.join(groups[title])} |" for title in titles]
    return "\n".join(["| Group | Operators |", "| --- | --- |", *rows])


def _can_expand(schema: onnx.defs.OpSchema) -> bool:
    return has_definition(schema) and schema.name != "Bernoulli"  # Its definition draws random numbers.


if __name__ == "__main__":
    print(table())
