from support.examples import install
from support.lab import needs


async def test_dice(lab):
    dice = await install(lab, "dice")
    rolled = await dice.json("roll_dice", dice="100D2 - 3")
    assert len(rolled["rolls"]) == 100 and set(rolled["rolls"]) == {1, 2}
    assert rolled["total"] == sum(rolled["rolls"]) - 3
    assert len((await dice.json("roll_dice"))["rolls"]) == 1
    assert "like d20" in await dice.error("roll_dice", dice="two")
    for silly in ("0d6", "101d6", "d0"):
        assert "1 to 100" in await dice.error("roll_dice", dice=silly)


@needs("node")
async def test_slugify(lab):
    slugify = await install(lab, "slugify")
    assert await slugify.text("slugify", title=" Zoë's Crème Brûlée, no. 2! ") == "zoes-creme-brulee-no-2"
    assert await slugify.text("slugify", title="Новый ガイド", separator="_") == "новый_ガイド"
    assert "letter or digit" in await slugify.error("slugify", title="?!")
