fn main() {
    // A new file there changes no source, but must be embedded.
    println!("cargo::rerun-if-changed=assets");
}
