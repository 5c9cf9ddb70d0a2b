"""Write fastonnx/checker/operators.json from the installed onnx: python scripts/generate_operators.py"""

import json
from pathlib import Path

import onnx
from onnx.defs import OpSchema

TABLE = Path(__file__).resolve().parent.parent / "fastonnx" / "checker" / "operators.json"

# What onnx enforces but onnx.defs does not show, by operator and version.
HIDDEN = {
    **{("BatchNormalization", version): {"output_counts": [1, 5]} for version in (1, 6, 7, 9)},
    **{("BatchNormalization", version): {"output_counts": [1, 3]} for version in (14, 15)},
    ("LayerNormalization", 17): {"any_attributes": True},
}


def parameter(formal: OpSchema.FormalParameter) -> str:
    if formal.option == OpSchema.FormalParameterOption.Variadic:
        return formal.name + {0: "*", 1: "+"}[formal.min_arity]
    return formal.name + "?" * (formal.option == OpSchema.FormalParameterOption.Optional)


def row(schema: OpSchema) -> dict[str, object]:
    """Return the arguments of an OperatorSchema, without those that have their default."""
    attributes = sorted(schema.attributes.items())
    arguments = {
        "name": schema.name,
        "domain": schema.domain,
        "since_version": schema.since_version,
        "inputs": [parameter(formal) for formal in schema.inputs],
        "outputs": [parameter(formal) for formal in schema.outputs],
        "attributes": {name: int(attribute.type) for name, attribute in attributes},
        "required": [name for name, attribute in attributes if attribute.required],
        "deprecated": schema.deprecated,
        **HIDDEN.get((schema.name, schema.since_version), {}),
    }
    return {key: value for key, value in arguments.items() if value}


def render() -> str:
    schemas = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version))
    newest = {domain: high for domain, (_, high) in sorted(onnx.defs.C.schema_version_map().items())}
    first_ir: dict[str, dict[int, int]] = {}
    for (domain, version), ir_version in sorted(onnx.helper.OP_SET_ID_VERSION_MAP.items()):
        first_ir.setdefault(domain, {})[version] = ir_version
    operators = ",\n".join(json.dumps(row(schema), separators=(",", ":")) for schema in schemas)
    return (
        f'{{"newest_opsets": {json.dumps(newest)},\n'
        f'"first_ir_versions": {json.dumps(first_ir)},\n'
        f'"operators": [\n{operators}\n]}}\n'
    )


if __name__ == "__main__":
    TABLE.write_text(render(), encoding="utf-8")
