/** The environment in which a Node process behaves as on another platform. Each is a file in `imitations`. */
export function imitating(platform: string) {
  return { NODE_OPTIONS: `--import ${new URL(`imitations/${platform}.mjs`, import.meta.url).href}` };
}
