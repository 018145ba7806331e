"""The C that calls the runtime, for each task that is not a loop over elements."""

from unspool_ir.compiler import Node, Rate
from unspool_native._memory import History, Home, View
from unspool_native._syntax import ELEMENT, address
from unspool_native._tasks import Task

_OF_SEQUENCE = {
    "row": "tile->call->first_row + tile->sequences[r].row",
    "sequence": "tile->sequences[r].number",
}


def _rows(view: View) -> str:
    size = f"sizeof({ELEMENT[view.buffer.dtype]})"
    return f"(Rows){{{address(view)}, {view.buffer.stride} * {size}, {view.size} * {size}}}"


def _matrix(view: View) -> tuple[int, int]:
    """How many rows of a matrix each lane has, and how far apart they are."""
    height = view.size // view.shape[-1]
    return height, view.buffer.stride if height == 1 else view.shape[-1]


def _product(**fields: object) -> list[str]:
    listed = [f"    .{name} = {value}," for name, value in fields.items()]
    return ["multiply_matrices(tile, (Product){", *listed, "});"]


def _products(task: Task, target: View) -> list[str]:
    x, other = task.reads
    height, x_row = _matrix(x)
    rows = "at.rows" if height == 1 else f"at.rows * {height}"
    operands = {
        "a": address(x),
        "b": address(other),
        "c": address(target),
        "columns": target.shape[-1],
    }
    if task.op == "project":
        return _product(
            **operands,
            rows=rows,
            depth=x.shape[-1],
            a_row=x_row,
            a_step=1,
            c_row=_matrix(target)[1],
        )
    strides = {"a_row": 1, "a_step": x_row, "b_row": _matrix(other)[1], "c_row": target.shape[-1]}
    return _product(**operands, rows=x.shape[-1], depth=rows, **strides, adds="true")


def _linalg(task: Task, target: View, sites: list[Node]) -> list[str]:
    a, n = task.reads[0], task.reads[0].shape[-1]
    if task.op == "cholesky":
        return [f"cholesky(at.rows, {n}, {_rows(a)}, {_rows(target)});"]
    scratch = address(task.reads[-1])
    if task.op != "solve":
        return [
            f"log_det(at.rows, {n}, {_flag(task.op == 'det_sign')}, {_rows(a)}, {_rows(target)}, {scratch});"
        ]
    sites.append(task.node)
    return [
        f"if (!solve(at.rows, {n}, {_rows(a)}, {_rows(task.reads[1])}, {_rows(target)}, {scratch}))",
        f"  unspool_fail(tile, SINGULAR, {len(sites) - 1}, 0, 0);",
    ]


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _filling(task: Task, target: View) -> list[str]:
    """A routine whose result is `target`."""
    reads, to, carry = [*map(_rows, task.reads)], _rows(target), task.settings.get("carry")
    match task.op:
        case "pack":
            sizes, strides = (", ".join(map(str, side)) for side in task.reads[0][1:3])
            return [f"pack(tile, {sizes}, {address(task.reads[0])}, {strides}, {address(target)});"]
        case "read_steps":
            where = f"{task.settings['position']}, {task.settings['element']}"
            return [f"unspool_read_steps(tile, at, {where}, {to});"]
        case "read_sequences":
            return [f"unspool_read_sequences(tile, {task.settings['position']}, {to});"]
        case "count_steps":
            return [
                f"unspool_count_steps(tile, at, {_flag(task.node.attrs['reverse'])}, {address(target)});"
            ]
        case "seed":
            return [f"*{address(target)} = tile->call->seed;"]
        case "row" | "sequence":
            return [
                f"for (int64_t r = 0; r < at.rows; r++) {address(target)}[r] = {_OF_SEQUENCE[task.op]};"
            ]
        case "fill_edge":
            history = target.buffer
            assert isinstance(history, History)
            zeros = f"(Rows){{.bytes = {target.size} * sizeof({ELEMENT[history.dtype]})}}"
            return [
                f"unspool_fill_edge(tile, {history.key}, {_flag(history.is_past)}, {carry}, {[*reads, zeros][0]});"
            ]
        case "start_edge_value":
            return [f"unspool_start_edge_value(tile, {carry}, {to});"]
        case "copy_edge_value":
            flags = f"{_flag(task.node.op == 'last')}, {_flag(carry != -1)}"
            return [f"unspool_copy_edge_value(tile, at, {flags}, {reads[0]}, {to});"]
        case "take":
            return [
                f"unspool_take(at.rows, {reads[0]}, {task.reads[0].shape[0]}, {reads[1]}, {to});"
            ]
    assert task.op in ("scatter", "total_scatter"), task.op
    count = "1" if target.buffer.rate is Rate.SHARED else "at.rows"
    clear = (
        f"__builtin_memset({address(target)}, 0, {count} * {target.buffer.room} * sizeof(real));"
    )
    adding = f"add_at(at.rows, {reads[0]}, {reads[1]}, {target.shape[0]}, {to});"
    return [clear, adding] if task.op == "scatter" else [adding]


def _delivery(task: Task) -> list[str]:
    (view,), position = task.reads, task.settings["position"]
    if task.op == "write_shared":
        size = f"{view.size} * sizeof({ELEMENT[view.buffer.dtype]})"
        return [f"__builtin_memcpy(tile->call->outputs[{position}], {address(view)}, {size});"]
    name = "carry_value" if task.op == "carry_sequences" else task.op
    return [f"unspool_{name}(tile, {'at, ' if task.takes_chunk else ''}{position}, {_rows(view)});"]


def routine_lines(task: Task, sites: list[Node], guards_sums: bool) -> list[str]:
    """The call. `sites` and `guards_sums` are as for a block."""
    if task.target is None:
        lines = _delivery(task)
    elif task.op in ("project", "total_outer"):
        lines = _products(task, task.target)
    elif task.op in ("solve", "cholesky", "log_det", "det_sign"):
        lines = _linalg(task, task.target, sites)
    else:
        lines = _filling(task, task.target)
    is_effect = task.target is None or task.target.buffer.home is Home.TOTAL
    return (
        ["if (!tile->is_replay)", *(f"  {x}" for x in lines)]
        if guards_sums and is_effect
        else lines
    )
