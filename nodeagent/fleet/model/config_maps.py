"""What a snapshot keeps of the ConfigMaps in the product's namespace."""

import msgspec

from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, reader_of


class ConfigMapObject(ApiObject):
    data: dict[str, str] = msgspec.field(default_factory=dict)
    binary_data: dict[str, str] = msgspec.field(default_factory=dict)


@reader_of(ConfigMapObject)
def read_config_map(config_map: ConfigMapObject) -> Json:
    """Returns it as plain JSON, the form in which an agent's drivers get it too."""
    plain: Json = msgspec.to_builtins(config_map)
    return plain
