package facts

// ProvisionVolume is the Step that makes a claim's volume. Only a saved Event tells of it.
const ProvisionVolume = "ProvisionVolume"
