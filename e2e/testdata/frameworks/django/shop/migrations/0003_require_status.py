from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('shop', '0002_foreign_keys'),
    ]

    operations = [
        migrations.AlterField(
            model_name='order',
            name='status',
            field=models.CharField(default='new', max_length=20),
        ),
    ]
