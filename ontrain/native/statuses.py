"""What the library's functions return. A status's number is its position, so new ones go last."""

STATUSES = {
    "OK": "success",
    "NULL_POINTER": "a pointer is null: there must be one for the trainer, and one for each tensor",
    "WRONG_MODEL": "the model is neither the file that this library was compiled for, nor one that it exported",
    "SHORT_ARENA": "the arena is smaller than {name}_arena_bytes()",
    "NO_MEMORY": "the system refused the memory for the arena",
    "NO_THREADS": "the system refused to start a thread",
    "WRONG_PROCESSOR": "this processor lacks instructions that the library uses: compile it again with --cpu",
    "BAD_SAMPLE_COUNT": "the number of samples must be a positive multiple of {NAME}_SAMPLE_MULTIPLE, and with "
    "--ignore-class at most {NAME}_BATCH_SIZE",
    "BAD_DATA": "the data holds a value that is not finite, or a class number, probability or index out of range",
    "INEXACT": "an operator divides an integer by zero, or gives one of 2^24 or more",
    "NOT_FINITE": "the loss or its gradient is not finite: check the range of the data, or lower the learning rate",
    "BAD_RATE": "the learning rate must be from 0 to {NAME}_HIGHEST_RATE",
    "SHORT_STATE": "the room for the state is smaller than {name}_state_bytes()",
    "DAMAGED_STATE": "the state is damaged or cut short, or is no state at all",
    "WRONG_STATE": "the state was not saved by a library with this model, optimizer and choice of weights to train",
    "CANNOT_EXPORT": "this file cannot take the trained weights in place: {NAME}_CAN_EXPORT is 0, or it is not the "
    "copy beside the library. Python can export any model from the saved state",
}


def messages(name: str) -> dict[str, str]:
    return {status: text.format(name=name, NAME=name.upper()) for status, text in STATUSES.items()}
