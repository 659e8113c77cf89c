"""Two details in which VideoSAUR's released code departs from the usual transformer."""

from torch import nn

from course_lib.nn import MixerDecoder, SlotPredictor
from course_lib.nn.attention import SlotCrossAttention


def match_released_code(predictor: nn.Module, decoder: nn.Module) -> None:
    """Give both the attention scale and the initial weights that made the published scores."""
    parts: list[nn.Module] = [predictor] if isinstance(predictor, SlotPredictor) else []
    if isinstance(decoder, MixerDecoder):
        parts += [decoder.allocator, decoder.to_query, decoder.to_key, decoder.renderer[-1]]
    for module in nn.ModuleList(parts).modules():
        if isinstance(module, SlotPredictor | SlotCrossAttention):
            module.scale = 1 / module.scale  # logits are multiplied by the root, not divided
        elif isinstance(module, nn.MultiheadAttention):
            for weight in module.in_proj_weight.chunk(3):
                nn.init.xavier_uniform_(weight)
        elif isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
