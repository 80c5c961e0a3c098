// fs-native-extensions has no build for musl, and throws when it is loaded.
const dlopen = process.dlopen.bind(process);
process.dlopen = (module, path, ...rest) => {
  if (path.includes("fs-native-extensions")) throw new Error("Cannot find addon");
  dlopen(module, path, ...rest);
};
