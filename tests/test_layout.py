import ast
from collections import Counter
from pathlib import Path

import stream_app


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name.lstrip("_")
        for path in Path(stream_app.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
