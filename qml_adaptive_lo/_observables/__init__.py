"""The one path from branches to what is measured on each row, and its adjoint.

A `Source` computes the unnormalised patterns or one-body matrix of branches of one shape, and an
`Observable` lays those out as features. A `Reader` runs both over batches, and normalises. A
`Measurement` puts the feature map before that, and the shots after it.
"""
