"""Rewrite a kernel's text for CuPy's JIT, which takes no tuples: a record becomes its fields.

``def f(trees: Trees): return trees.roots[0]`` becomes ``def f(trees__nodes, trees__roots): return
trees__roots[0]``, and a call ``g(trees)`` becomes ``g(trees__nodes, trees__roots)``. A variable
that is assigned a record becomes one variable for each field.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any


class Expansion(ast.NodeTransformer):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, kinds = function, function.__annotations__.items()
        self._fields = {name: kind._fields for name, kind in kinds if hasattr(kind, "_fields")}

    def _names(self, name: str) -> list[str]:
        return [f"{name}__{field}" for field in self._fields.get(name, ())] or [name]

    @property
    def parameters(self) -> list[str]:
        return [x for own in inspect.signature(self._function).parameters for x in self._names(own)]

    @property
    def source(self) -> str:
        tree: Any = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body[0]
        tree.args.args = list(map(ast.arg, self.parameters))
        tree.decorator_list, tree.returns = [], None
        return ast.unparse(self.visit(tree))

    def _called(self, node: Any) -> Any:
        return self._function.__globals__.get(getattr(getattr(node, "func", None), "id", ""))

    def visit_Assign(self, node: Any) -> Any:
        called = self._called(node.value)
        self.generic_visit(node)
        is_new = hasattr(called, "_fields")
        record: Any = called if is_new else getattr(called, "__annotations__", {}).get("return")
        if not hasattr(record, "_fields"):
            return node
        self._fields[name := node.targets[0].id] = record._fields
        names = self._names(name)
        if not is_new:
            return ast.parse(f"{', '.join(names)} = {ast.unparse(node.value)}").body
        values = map(ast.unparse, node.value.args)
        return ast.parse("\n".join(map("{} = {}".format, names, values))).body

    def visit_Return(self, node: Any) -> Any:
        self.generic_visit(node)
        if hasattr(self._called(node.value), "_fields"):
            node.value = ast.Tuple(node.value.args)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.value, ast.Name) and node.value.id in self._fields:
            return ast.Name(f"{node.value.id}__{node.attr}", node.ctx)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        node.args = [
            part
            for own in node.args
            for part in (map(ast.Name, self._names(own.id)) if isinstance(own, ast.Name) else [own])
        ]
        return node
