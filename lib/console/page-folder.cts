// CommonJS in both builds, because `import.meta` does not compile to CommonJS and ES modules have no `__dirname`.
import path = require('node:path');

/** Where scripts/build.js puts the page's files. */
export = path.join(__dirname, '../../console-page');
