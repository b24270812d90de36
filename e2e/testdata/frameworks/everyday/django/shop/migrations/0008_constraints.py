from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0007_new_columns'),
    ]

    operations = [
        migrations.AlterUniqueTogether(
            name='order',
            unique_together={('customer', 'code')},
        ),
        migrations.AddIndex(
            model_name='order',
            index=models.Index(fields=['status', '-quantity'], name='orders_by_status'),
        ),
        migrations.AddConstraint(
            model_name='order',
            constraint=models.CheckConstraint(condition=models.Q(('quantity__gte', 0)), name='orders_quantity_positive'),
        ),
    ]
