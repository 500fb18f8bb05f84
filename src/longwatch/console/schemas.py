"""The journal's structs as pydantic models, so that the OpenAPI description follows the stored format."""

from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from msgspec import Struct
from pydantic import ConfigDict, create_model


@cache
def model_of(hint: Any) -> Any:
    if isinstance(hint, type) and issubclass(hint, Struct):
        fields: dict[str, Any] = {name: (model_of(part), ...) for name, part in get_type_hints(hint).items()}
        return create_model(hint.__name__, __config__=ConfigDict(from_attributes=True), __doc__=hint.__doc__, **fields)
    origin = get_origin(hint)
    if origin in (None, Literal):
        return hint
    generic: Any = Union if origin is UnionType else origin
    return generic[tuple(map(model_of, get_args(hint)))]
