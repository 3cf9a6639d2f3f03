"""What other tools and other languages call each field, and which of a file's columns plays which role."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from evalkit.datasets.cells import plain_name
from evalkit.errors import InputError, suggest

Names = dict[str, list[str]]


def _names(**roles: str) -> Names:
    return {role: [role, *others.split()] for role, others in roles.items()}


# Where a file has several names for one role, the earliest wins and the others stay as metadata.
CASE_NAMES = _names(
    id="test_id caso_id id_caso identificador",
    input="question query user_input entrada pergunta prompt messages conversation inputs instruction consulta",
    expected="expected_output expected_answer expected_response reference reference_answer ground_truth ground_truths "
    "ideal gold_answer gold_answers gold espera esperado esperada resposta_esperada saida_esperada referencia gabarito "
    "target answer answers resposta",
    context="reference_contexts contexto contextos contexts",
    category="categoria",
    metadata="additional_metadata metadados",
    expected_terms="must_contain expected_keywords fatos_esperados termos_esperados deve_conter",
    must_not_contain="forbidden_terms nao_deve_conter termos_proibidos",
    safety_check="",
    rubric="rubrics rubrica",
    expected_tools="expected_tool_calls reference_tool_calls ferramentas_esperadas",
    pattern="",
    schema="",
    source="origem fonte",
    added="added_at date_added adicionado adicionado_em",
    reviewed="reviewed_at last_reviewed revisado revisado_em",
)
CASE_NAMES["id"].insert(0, "case_id")  # beside it, a bare `id` numbers the rows
OUTPUT_NAMES = _names(
    output="actual_output response model_output model_answer completion prediction generated_answer saida "
    "resposta_gerada resposta_obtida answer resposta",
    retrieved="retrieval_context retrieved_contexts retrieved_context contexts",
    tool_calls="tools_called",
    latency_s="latency_seconds duration_s latencia_s",
    latency_ms="duration_ms latencia_ms",
    cost_usd="cost custo_usd",
    input_tokens="prompt_tokens tokens_in",
    output_tokens="completion_tokens tokens_out",
    model="model_name modelo",
    error="erro",
    cached="cache_hit",
    trial="repeat repetition epoch tentativa",
    timestamp="generated_at",
)
SET_NAMES = _names(
    id="name nome",
    version="versao",
    count="total total_cases n_cases num_cases total_casos",
    frozen="frozen_at congelado_em",
    created="created_at criado_em",
)
IN_PORTUGUESE = {
    "expected": "resposta_esperada",
    "context": "contexto",
    "category": "categoria",
    "source": "origem",
    "added": "adicionado_em",
}
LIST_NAMES = ["cases", "casos", "test_cases", "tests", "goldens", "samples", "questions", "rows", "results", "data"]
KNOWN = frozenset(name for names in (CASE_NAMES | OUTPUT_NAMES).values() for name in names) | {"label"}


def assign_roles(
    shapes: Iterable[tuple[str, ...]], names: Names, chosen: Mapping[str, str] | None = None, label: str = ""
) -> dict[str, str]:
    """Each column's role. `shapes` are the rows' sets of keys; rows that spell a role differently may share a file."""
    where: dict[str, set[int]] = {}
    for index, shape in enumerate(shapes):
        for column in shape:
            where.setdefault(column, set()).add(index)
    spellings: Names = {}
    for column in where:
        spellings.setdefault(plain_name(str(column)), []).append(column)
    roles = {}
    for role, column in (chosen or {}).items():
        if role not in names and not role.startswith("min_"):
            hint = suggest(role, names) or " Write it as {'input': 'Your column'}."
            raise InputError(f"columns= names {role!r}, which is no field.{hint}")
        if column not in where and plain_name(column) not in spellings:
            raise InputError(f"{label} has no column {column!r}. Its columns are {listed(where)}.")
        roles[column if column in where else spellings[plain_name(column)][0]] = role
    for role in [role for role in names if role not in roles.values()]:
        covered: set[int] = set()
        for column in (column for name in names[role] for column in spellings.get(name, ())):
            if column not in roles and not covered & where[column]:
                roles[column] = role
                covered |= where[column]
    return roles


def listed(values: Iterable[object], most: int = 12) -> str:
    shown = [str(value) if isinstance(value, int) else repr(str(value)[:60]) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
