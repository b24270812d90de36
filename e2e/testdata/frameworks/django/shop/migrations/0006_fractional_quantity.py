from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0005_widen_customer_id'),
    ]

    operations = [
        migrations.AlterField(
            model_name='order',
            name='quantity',
            field=models.DecimalField(decimal_places=2, max_digits=12),
        ),
    ]
