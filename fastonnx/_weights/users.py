"""Which nodes read a weight. Exporters call weights `onnx::MatMul_787`, and the node's name says more."""

from __future__ import annotations

from typing import NamedTuple

from fastonnx._core.message.tree import edit_count
from fastonnx._graph.indexes import Indexes
from fastonnx._graph.scopes import Scope
from fastonnx._schema.messages import NodeProto

MAX_USERS = 3


class User(NamedTuple):
    op_type: str
    name: str


class Users:
    """Keeps one User for each node, since its name may be long and many weights may share it."""

    def __init__(self, indexes: Indexes) -> None:
        self._indexes = indexes
        self._users: dict[int, tuple[NodeProto, User]] = {}
        self._edits = edit_count()

    def of(self, name: str, scope: Scope) -> tuple[User, ...]:
        if self._edits != edit_count():
            self._users, self._edits = {}, edit_count()
        return tuple(map(self._user, self._indexes.of(scope).readers(name, MAX_USERS)))

    def _user(self, node: NodeProto) -> User:
        if (known := self._users.get(id(node))) is None:
            known = self._users[id(node)] = node, User(node.op_type, node.name)
        return known[1]
