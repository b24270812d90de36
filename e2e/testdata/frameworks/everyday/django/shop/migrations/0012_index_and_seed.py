from django.db import migrations, models


def seed(apps, schema_editor):
    Tag = apps.get_model("shop", "Tag")
    for label in ("gift", "fragile"):
        tag, _ = Tag.objects.get_or_create(label=label)
        apps.get_model("shop", "Warehouse").objects.create(city=f"{label} store {tag.id}")


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0011_widen_order_id'),
    ]

    operations = [
        migrations.AddIndex('order', models.Index(fields=['boxes'], name='orders_by_boxes')),
        migrations.RunPython(seed, migrations.RunPython.noop),
    ]
