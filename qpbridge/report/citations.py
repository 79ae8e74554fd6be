"""The works that a methods paragraph may cite."""

WORKS = {
    "mi2021": "Mi H, et al. Predictive models of response to neoadjuvant chemotherapy in muscle-invasive "
    "bladder cancer using nuclear morphology and tissue architecture. Cell Rep Med 2021;2(9):100382.",
    "xu2019": "Xu H, Park S, Lee SH, Hwang TH. Using transfer learning on whole slide images to predict "
    "tumor mutational burden in bladder cancer patients. bioRxiv 2019. doi:10.1101/554527.",
    "yin2020": "Yin P-N, KC K, Wei S, et al. Histopathological distinction of non-invasive and invasive "
    "bladder cancers using machine learning approaches. BMC Med Inform Decis Mak 2020;20:162. "
    "doi:10.1186/s12911-020-01185-z.",
    "harmon2020": "Harmon SA, Sanford TH, Brown GT, et al. Multiresolution application of artificial "
    "intelligence in digital pathology for prediction of positive lymph nodes from primary tumors in bladder "
    "cancer. JCO Clin Cancer Inform 2020;4:367–382. doi:10.1200/CCI.19.00155.",
    "eminaga2023": "Eminaga O, et al. Artificial intelligence reveals distinct prognostic subgroups of "
    "muscle-invasive bladder cancer on histology images. Cancers 2023;15(20):4998. "
    "doi:10.3390/cancers15204998.",
    "plexusnet": "Eminaga O, Abbas M, Shen J, et al. PlexusNet: a neural network architectural concept for "
    "medical image classification. Comput Biol Med 2023;154:106594. doi:10.1016/j.compbiomed.2023.106594.",
    "qupath": "Bankhead P, Loughrey MB, Fernández JA, et al. QuPath: open source software for digital "
    "pathology image analysis. Sci Rep 2017;7:16878. doi:10.1038/s41598-017-17204-5.",
    "stardist": "Schmidt U, Weigert M, Broaddus C, Myers G. Cell detection with star-convex polygons. "
    "MICCAI 2018:265–273. doi:10.1007/978-3-030-00934-2_30.",
    "macenko": "Macenko M, Niethammer M, Marron JS, et al. A method for normalizing histology slides for "
    "quantitative analysis. IEEE ISBI 2009:1107–1110. doi:10.1109/ISBI.2009.5193250.",
    "reinhard": "Reinhard E, Ashikhmin M, Gooch B, Shirley P. Color transfer between images. IEEE Comput "
    "Graph Appl 2001;21(5):34–41. doi:10.1109/38.946629.",
    "lbp": "Ojala T, Pietikäinen M, Mäenpää T. Multiresolution gray-scale and rotation invariant texture "
    "classification with local binary patterns. IEEE Trans Pattern Anal Mach Intell 2002;24(7):971–987. "
    "doi:10.1109/TPAMI.2002.1017623.",
    "affinity": "Frey BJ, Dueck D. Clustering by passing messages between data points. Science "
    "2007;315:972–976. doi:10.1126/science.1136800.",
    "timm": "Wightman R. PyTorch Image Models. 2019. doi:10.5281/zenodo.4414861.",
    "mrmr": "Ding C, Peng H. Minimum redundancy feature selection from microarray gene expression data. "
    "J Bioinform Comput Biol 2005;3(2):185–205. doi:10.1142/S0219720005001004.",
    "mrmre": "De Jay N, Papillon-Cavanagh S, Olsen C, et al. mRMRe: an R package for parallelized mRMR "
    "ensemble feature selection. Bioinformatics 2013;29(18):2365–2368. doi:10.1093/bioinformatics/btt383.",
    "svm": "Cortes C, Vapnik V. Support-vector networks. Mach Learn 1995;20:273–297. doi:10.1007/BF00994018.",
    "forest": "Breiman L. Random forests. Mach Learn 2001;45:5–32. doi:10.1023/A:1010933404324.",
    "adaboost": "Freund Y, Schapire RE. A decision-theoretic generalization of on-line learning and an "
    "application to boosting. J Comput Syst Sci 1997;55:119–139. doi:10.1006/jcss.1997.1504.",
    "pnn": "Specht DF. Probabilistic neural networks. Neural Netw 1990;3:109–118. "
    "doi:10.1016/0893-6080(90)90049-Q.",
    "delong": "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the areas under two or more correlated "
    "receiver operating characteristic curves: a nonparametric approach. Biometrics 1988;44:837–845. "
    "doi:10.2307/2531595.",
    "newcombe": "Newcombe RG. Confidence intervals for an effect size measure based on the Mann–Whitney "
    "statistic. Part 2: asymptotic methods and evaluation. Stat Med 2006;25:559–573. doi:10.1002/sim.2324.",
    "nadeau": "Nadeau C, Bengio Y. Inference for the generalization error. Mach Learn 2003;52:239–281. "
    "doi:10.1023/A:1024068626366.",
    "benjamini": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful "
    "approach to multiple testing. J R Stat Soc B 1995;57:289–300. doi:10.1111/j.2517-6161.1995.tb02031.x.",
    "kaplan": "Kaplan EL, Meier P. Nonparametric estimation from incomplete observations. J Am Stat Assoc "
    "1958;53:457–481. doi:10.1080/01621459.1958.10501452.",
    "cox": "Cox DR. Regression models and life-tables. J R Stat Soc B 1972;34:187–220. "
    "doi:10.1111/j.2517-6161.1972.tb00899.x.",
    "grambsch": "Grambsch PM, Therneau TM. Proportional hazards tests and diagnostics based on weighted "
    "residuals. Biometrika 1994;81:515–526. doi:10.1093/biomet/81.3.515.",
    "harrell": "Harrell FE, Califf RM, Pryor DB, Lee KL, Rosati RA. Evaluating the yield of medical tests. "
    "JAMA 1982;247:2543–2546. doi:10.1001/jama.1982.03320430047030.",
    "uno": "Uno H, Cai T, Tian L, Wei LJ. Evaluating prediction rules for t-year survivors with censored "
    "regression models. J Am Stat Assoc 2007;102:527–537. doi:10.1198/016214507000000149.",
}


class Citations:
    """Numbers each work as it is first cited."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, work: str) -> str:
        return f"[{self._numbers.setdefault(work, len(self._numbers) + 1)}]"

    @property
    def references(self) -> list[str]:
        return [f"[{number}] {WORKS[work]}" for work, number in self._numbers.items()]
