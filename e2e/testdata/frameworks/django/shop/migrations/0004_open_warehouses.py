from django.db import migrations


def open_warehouses(apps, schema_editor):
    Warehouse = apps.get_model("shop", "Warehouse")
    Order = apps.get_model("shop", "Order")
    warehouses = [Warehouse.objects.create(city=city) for city in ("Malmö", "L'Aquila")]
    for order in Order.objects.filter(id__lte=20):
        order.warehouse = warehouses[order.id % 2]
        order.save(update_fields=["warehouse"])


def close_warehouses(apps, schema_editor):
    apps.get_model("shop", "Order").objects.filter(id__lte=20).update(warehouse=None)
    apps.get_model("shop", "Warehouse").objects.all().delete()


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0003_require_status'),
    ]

    operations = [
        migrations.RunPython(open_warehouses, close_warehouses),
    ]
