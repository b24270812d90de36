from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0004_open_warehouses'),
    ]

    operations = [
        migrations.AlterField(
            model_name='customer',
            name='id',
            field=models.BigAutoField(primary_key=True, serialize=False),
        ),
    ]
