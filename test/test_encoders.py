import pytest
import torch
from segment_anything.modeling.image_encoder import ImageEncoderViT

from terdnet_ros.errors import ModelError
from terdnet_ros.models import sam
from terdnet_ros.models.encoders import make_encoder
from terdnet_ros.models.sam import SamEncoder


def toy_sam(side):
    torch.manual_seed(0)
    vit = ImageEncoderViT(
        side,
        embed_dim=24,
        depth=8,
        num_heads=3,
        use_rel_pos=True,
        window_size=4,
        global_attn_indexes=(1, 3, 5, 7),
    )
    for parameter in vit.parameters():  # Stock starts its position tables at zero.
        torch.nn.init.normal_(parameter, std=0.2)
    return vit.double()


def stock_levels(vit, images):
    levels, quarter = [], len(vit.blocks) // 4
    for block in vit.blocks[quarter - 1 :: quarter]:
        block.register_forward_hook(lambda _block, _input, output: levels.append(output))
    vit(images)
    return torch.stack(levels, dim=3)


def cropped(vit, rows, columns):
    """Stock SAM with its tables cut to a smaller image, which it would otherwise interpolate."""
    vit.pos_embed.data = vit.pos_embed[:, :rows, :columns]
    for block in vit.blocks:
        if not block.window_size:
            for table, size in ((block.attn.rel_pos_h, rows), (block.attn.rel_pos_w, columns)):
                table.data = table[len(table) // 2 - size + 1 : len(table) // 2 + size]
    return vit


@pytest.mark.parametrize(("rows", "columns"), [(10, 10), (8, 4), (3, 7)])
@torch.no_grad()
def test_fused_attention_matches_stock_segment_anything(rows, columns):
    vit = toy_sam(160)
    images = torch.randn(2, 3, 16 * rows, 16 * columns, dtype=torch.float64)
    ours = SamEncoder(vit)(images)
    torch.testing.assert_close(ours, stock_levels(cropped(vit, rows, columns), images))


@torch.no_grad()
def test_pretrained_sam_matches_stock_segment_anything():
    vit = sam.pretrained_vit("sam-b")
    images = torch.randn(1, 3, 96, 256, generator=torch.Generator().manual_seed(0))
    ours = SamEncoder(vit)(images)
    stock = stock_levels(cropped(vit, 6, 16), images)
    torch.testing.assert_close(ours, stock, atol=1e-3, rtol=1e-3)


def test_sams_own_checkpoint_loads(tmp_path):
    expected = sam.pretrained_vit("sam-b").state_dict()
    checkpoint = {f"image_encoder.{name}": tensor for name, tensor in expected.items()}
    path = tmp_path / "sam_vit_b.pth"
    torch.save({**checkpoint, "mask_decoder.iou_token.weight": torch.ones(1)}, path)
    loaded = sam.pretrained_vit("sam-b", path).state_dict()
    path.unlink()
    assert all(torch.equal(loaded[name], expected[name]) for name in expected)


@pytest.mark.parametrize("name", ["junk.pth", "junk.safetensors"])
@pytest.mark.parametrize("encoder", ["sam-b", "dinov2-s-half"])
def test_a_file_that_is_not_the_encoder_is_named(tmp_path, encoder, name):
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(ModelError, match=name):
        make_encoder(encoder, tmp_path / name)


@pytest.mark.parametrize("content", [[1, 2], {"model": {}}, {1: torch.ones(1)}])
def test_another_kind_of_checkpoint_is_refused(tmp_path, content):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(ModelError, match="does not hold SAM"):
        make_encoder("sam-b", tmp_path / "other.pth")


def test_a_timm_encoder_gives_four_levels():
    encoder = make_encoder("dinov2-s")
    assert encoder(torch.zeros(1, 3, 28, 42)).shape == (1, 2, 3, 4, encoder.channels)


def test_an_unknown_encoder_lists_the_known_ones():
    with pytest.raises(ModelError, match="sam-b, sam-l, sam-h, dinov2-s"):
        make_encoder("sam")
